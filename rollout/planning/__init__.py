"""From a site's settings and topology to a plan. Nothing here connects to a host."""
