"""What runs on the cluster: the site's add-ons, and the system's own pods."""
