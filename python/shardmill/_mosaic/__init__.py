"""Drop-ins for mosaicml-streaming's writer and `merge_index`."""
