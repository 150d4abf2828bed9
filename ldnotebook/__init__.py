"""List-decodable sparse mean estimation."""

from ldnotebook.annotate import annotate_anndata
from ldnotebook.hardness.moment_matching import largest_hidden_shift
from ldnotebook.model.estimator import ListDecodableMean
from ldnotebook.model.path import parameter_path
from ldnotebook.model.stability import stability
from ldnotebook.resilience.cover import resilience_cover
from ldnotebook.resilience.resilience import resilience_radius
from ldnotebook.sos.certify import certify_moment

__all__ = [
    "ListDecodableMean",
    "annotate_anndata",
    "certify_moment",
    "largest_hidden_shift",
    "parameter_path",
    "resilience_cover",
    "resilience_radius",
    "stability",
]
