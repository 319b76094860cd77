"""`heedful train --multirun`: a process and a folder for each run, and a table of them all."""
