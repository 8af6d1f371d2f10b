"""Descriptors of the built-in plugins. Choose plugins by name: the modules of this package are not public."""

from softdraw import Capabilities, IndexPlugin, StructurePlugin, hookimpl

__all__: list[str] = []

# An approximate backend's check_options make it miss the maximum in about 0.5% of the suite's searches.
_INDEXES = (
    IndexPlugin(
        "naive",
        "softdraw_plugins.naive:NaiveIndex",
        summary="the dense product; exact",
        capabilities=Capabilities(exact=True, bounds=True, dense=True, checks_files=True),
    ),
    IndexPlugin(
        "quantized",
        "softdraw_plugins.quantized.index:QuantizedIndex",
        summary="low-bit codes as upper bounds, then rejection; certified",
        capabilities=Capabilities(bounds=True, checks_files=True, additive_error=0.0, miss_rate=1e-6),
    ),
    IndexPlugin(
        "faiss",
        "softdraw_plugins.faiss_index:FaissIndex",
        summary="Faiss: an inverted file, or any factory string; approximate",
        requires=("faiss",),
        extra="faiss",
        capabilities=Capabilities(check_options={"effort": 2.0}),
    ),
    IndexPlugin(
        "scann",
        "softdraw_plugins.scann_index:ScannIndex",
        summary="ScaNN: a partition with 4-bit codes; approximate",
        requires=("scann",),
        extra="scann",
        capabilities=Capabilities(check_options={"effort": 2.0, "k_factor": 3}),
    ),
    IndexPlugin(
        "nmslib",
        "softdraw_plugins.nmslib_index:NmslibIndex",
        summary="NMSLIB: an HNSW graph; approximate",
        requires=("nmslib",),
        extra="nmslib",
        capabilities=Capabilities(check_options={"effort": 0.55}),
    ),
    IndexPlugin(
        "hskm",
        "softdraw_plugins.hskm:HskmIndex",
        summary="hierarchical spherical k-means; approximate",
        capabilities=Capabilities(check_options={"effort": 1.7}),
    ),
    IndexPlugin(
        "lsh",
        "softdraw_plugins.lsh:LshIndex",
        summary="signed random projections; approximate",
        capabilities=Capabilities(check_options={"effort": 1.25}),
    ),
)

_STRUCTURES = (
    StructurePlugin(
        "top_k",
        "softdraw_plugins.structures.top_k:TopK",
        summary="an ordered subset of k items",
        check_options=({"k": 2}, {"k": 4, "short": "pad"}),
    ),
    StructurePlugin(
        "permutation", "softdraw_plugins.structures.permutation:Permutation", summary="a Plackett-Luce ranking"
    ),
    StructurePlugin(
        "spanning_tree", "softdraw_plugins.structures.spanning_tree:SpanningTree", summary="Kruskal's spanning tree"
    ),
    StructurePlugin(
        "arborescence",
        "softdraw_plugins.structures.arborescence:Arborescence",
        summary="a rooted directed tree, by Chu-Liu-Edmonds",
        check_options=({}, {"root": 1, "single_root": True}),
    ),
    StructurePlugin("matching", "softdraw_plugins.structures.matching:Matching", summary="a greedy perfect matching"),
    StructurePlugin(
        "binary_tree", "softdraw_plugins.structures.binary_tree:BinaryTree", summary="a binary tree over positions"
    ),
)


@hookimpl
def softdraw_plugins() -> list[IndexPlugin | StructurePlugin]:
    return [*_INDEXES, *_STRUCTURES]
