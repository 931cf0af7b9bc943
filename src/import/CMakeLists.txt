target_sources(doppio PRIVATE
  download.cc image_split.cc importing.cc init_job.cc named_models.cc recipe.cc trunk.cc)
