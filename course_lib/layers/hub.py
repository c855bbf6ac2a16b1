"""Published weights from the Hugging Face Hub, or from the mirror that HF_ENDPOINT names."""

from contextlib import suppress
from pathlib import Path


def fetch(repository: str, *names: str) -> Path:
    """The first of these files that the cache holds or, failing that, that the repository has.

    Raises:
        OSError: it is not in the cache and cannot be downloaded.
    """
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError

    for name in names:  # asking the Hub for a newer copy would stall on a dead network
        if isinstance(cached := hub.try_to_load_from_cache(repository, name), str):
            return Path(cached)
    try:
        for name in names:
            with suppress(EntryNotFoundError):
                # Ask once first: with no network, the download would go on retrying for minutes.
                url = hub.hf_hub_url(repository, name)
                hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
                return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # its HTTP library's errors share no base class with its own
        raise OSError(
            f"could not download {repository} from {hub.constants.ENDPOINT} "
            f"({type(error).__name__}). Try again with a network, or set HF_ENDPOINT to the "
            "address of a mirror of the Hugging Face Hub."
        ) from error
    raise OSError(f"{repository} at {hub.constants.ENDPOINT} has no {' or '.join(names)}.")
