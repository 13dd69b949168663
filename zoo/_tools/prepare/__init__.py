"""`zoo.prepare`, and the reading of what it writes. `docs/prepare.md` describes the format."""
