"""The built-in label loaders. Their tables are indexed by line, so errors can name the line."""

from zoo_core import Register, hookimpl

_LOADERS = {
    "csv": ("_text:load_csv", "CSV and TSV, however they were saved", [".csv", ".tsv"]),
    "json": ("_json:load", "A JSON array of objects, or a mapping", [".json"]),
    "jsonl": ("_json:load_lines", "A JSON object on each line", [".jsonl", ".ndjson"]),
    "parquet": ("_parquet:load", "Apache Parquet", [".parquet"]),
    "excel": ("_text:load_workbook", "The first sheet of a workbook", [".xlsx", ".xlsm"]),
    "list": ("_text:load_list", "Lines of 'path label', with no header", [".txt", ".list", ".lst"]),
}


@hookimpl
def register_label_loaders(register: Register) -> None:
    for name, (target, summary, ends) in _LOADERS.items():
        register(name, f"{__name__}.{target}", summary=summary, extensions=ends, priority=-1)
