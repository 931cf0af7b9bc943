target_sources(doppio PRIVATE
  caffe_log.cc chart.cc event_file.cc html.cc metrics.cc net_picture.cc page.cc report_folder.cc)
