"""Prepared copies. No other package knows how they are laid out.

- `layout` names the files of a copy, and reads its manifest.
- `prepare` writes a copy: `source` lists its files, `writer` encodes them, and the rows go to
  `stored_rows`, or to a `mirror` if the dataset has no `from_rows`. `privacy` says what stays out.
- `opening` is what `zoo.load` does on a copy, and `videos` makes its videos stand for their sources.
"""
