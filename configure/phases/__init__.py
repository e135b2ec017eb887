"""The steps of `configure`, one a file. Each goes by what it observes, and acts through `Run.change`."""
