"""The built-in archive formats."""

from functools import partial

from zoo_core import Register, hookimpl


@hookimpl
def register_archives(register: Register) -> None:
    add = partial(register, priority=-1)
    add("tar", f"{__name__}._tar:Tar", summary="Uncompressed tar", extensions=[".tar"])
    add("zip", f"{__name__}._zip:Zip", summary="Zip, stored or compressed", extensions=[".zip"])
    add(
        "parquet",
        f"{__name__}._parquet:Parquet",
        summary="Files in the cells of a Parquet table",
        extensions=[".parquet"],
        content="table",
    )
