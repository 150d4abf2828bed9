"""A notebook in nbs/ has that folder on its path, where Dask would take this one for the package `sparse`."""

raise ImportError("nbs/sparse holds notebooks; their code is in ldnotebook.sparse")
