target_sources(doppio PRIVATE
  caffe_log.cc chart.cc class_figures.cc event_file.cc html.cc metrics.cc net_picture.cc page.cc
  report_folder.cc)
