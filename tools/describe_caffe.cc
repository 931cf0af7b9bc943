// For the build: describe_caffe MANUAL_PAGE BASH_COMPLETION

#include <fstream>

#include "cli/help.h"

int main(int argc, char** argv) {
  if (argc != 3) return 1;
  std::ofstream page(argv[1]);
  std::ofstream completion(argv[2]);
  page << doppio::ManualPage() << std::flush;
  completion << doppio::BashCompletion() << std::flush;
  return page && completion ? 0 : 1;
}
