add_subdirectory(libraries)
