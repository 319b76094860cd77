"""From raw text to trained attention models. The command line is the public interface."""
