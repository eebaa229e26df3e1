"""The names that no saved graph may have, since they always mean an op under `/v2`.

The list is closed. A graph may have the name of any other op, and is then the model of that name, so that adding an
op never breaks a program that saves a graph.
"""

_NAMES = """
    accumulate_n accumulaten add add_n addn betainc broadcast_to cast concat digamma divide embedding_lookup equals
    exp expand_dims floordiv gather gather_nd igamma igammac lgamma log matmul maximum mergeadd mergeadd_bp mergeavg
    mergeavg_bp mergemax mergemax_bp mergemaxindex mergesum minimum multiply neg permute polygamma range reduce_max
    reduce_mean reduce_sum relu reshape scatter_add scatter_div scatter_max scatter_min scatter_mul scatter_nd
    scatter_nd_add scatter_nd_max scatter_nd_min scatter_nd_mul scatter_nd_sub scatter_nd_update scatter_sub
    scatter_upd segment_max segment_max_bp segment_mean segment_mean_bp segment_min segment_min_bp segment_prod
    segment_prod_bp segment_sum segment_sum_bp select shape_of sigmoid softplus sqrt squeeze stop_gradient subtract
    sum_to top_k unique unsorted_segment_max unsorted_segment_max_bp unsorted_segment_mean unsorted_segment_mean_bp
    unsorted_segment_min unsorted_segment_min_bp unsorted_segment_prod unsorted_segment_prod_bp
    unsorted_segment_sqrt_n unsorted_segment_sqrt_n_bp unsorted_segment_sum unsorted_segment_sum_bp zeros_like zeta
"""

RESERVED_NAMES = frozenset(_NAMES.split())
