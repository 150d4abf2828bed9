"""List-decodable sparse mean estimation."""
