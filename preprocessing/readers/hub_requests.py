"""What models and data sets on the Hub share: revisions, and the reasons why a request fails."""

import re
from urllib.parse import unquote

REVISION = r"@(?P<revision>(?>refs/(?:convert|pr)/[^/]+|[^/]+))"
OFFLINE = "HF_HUB_OFFLINE is set, and the Hub's cache lacks it. Run once without that variable."

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def revision_of(address: re.Match[str]) -> str | None:
    """`~parquet` is the Hub's short name for its conversion of a data set."""
    revision = address["revision"] and unquote(address["revision"])
    return "refs/convert/parquet" if revision == "~parquet" else revision


def is_absent(error: Exception) -> bool:
    """Whether the answer was that there is no such file. A mirror says so with a bare 404."""
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    cause = _cause(error)
    status = getattr(getattr(cause, "response", None), "status_code", None)
    return status == 404 and not isinstance(cause, RepositoryNotFoundError | RevisionNotFoundError)


def is_offline(error: Exception) -> bool:
    from huggingface_hub.errors import OfflineModeIsEnabled

    return isinstance(_cause(error), OfflineModeIsEnabled)


def reason_for(error: Exception) -> str:
    from huggingface_hub import errors

    cause = _cause(error)
    if is_offline(error):
        return OFFLINE
    if isinstance(cause, errors.GatedRepoError):
        reason = f"It is gated. Accept its licence on its page of the Hub, and {_LOG_IN}."
    elif isinstance(cause, errors.RepositoryNotFoundError):
        reason = f"The name was not found. Check its spelling. If it is private, {_LOG_IN}."
    elif isinstance(cause, errors.RevisionNotFoundError):
        reason = "The revision was not found. After @, give a branch, a tag or a whole commit hash."
    else:
        reason = f"{type(cause).__name__}: {' '.join(str(cause).split()).rstrip('.')}."
        if cause is not error:
            reason += " Try again later, or set HF_HUB_OFFLINE=1 to use only what is cached."
        return reason
    said = " ".join((cause.server_message or "").split())
    return f"{reason} The Hub says: {said}" if said else reason


def _cause(error: Exception) -> BaseException:
    """Whatever went wrong, the library's own error says only that the cache has no copy."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return (isinstance(error, LocalEntryNotFoundError) and error.__cause__) or error
