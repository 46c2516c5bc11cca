"""Make small tables take the paths of large ones."""


def as_if_large(setattr, cache, chunk_rows=7, workers=False, changes_nothing=False):
    """`setattr` takes a dotted name and a value. Either way, the `cache` is a new folder."""
    setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(cache / "other" if changes_nothing else cache))
    if changes_nothing:
        return
    setattr("minbert_hf.storage.mapped.MOST_BYTES_IN_MEMORY", 1)
    setattr("minbert_hf.data.cache.FEWEST_ROWS", 1)
    setattr("minbert_hf.data.rows.CHUNK_ROWS", chunk_rows)
    setattr("minbert_hf.training.objectives.materials.CHUNK_ROWS", chunk_rows)
    if workers:
        setattr("minbert_hf.data.chunks.MANY_ROWS", 1)
