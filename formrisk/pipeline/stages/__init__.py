"""The stages that `pipeline.run` calls, with the jobs that they submit."""
