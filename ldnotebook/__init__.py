"""List-decodable sparse mean estimation."""

from ldnotebook.sos.certify import certify_moment

__all__ = ["certify_moment"]
