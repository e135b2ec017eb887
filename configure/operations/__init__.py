"""What a cluster needs beyond Ready nodes: images, add-ons, workers, certificates, snapshots, upgrades."""
