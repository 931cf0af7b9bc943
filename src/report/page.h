#pragma once

#include <span>
#include <string>

#include "report/run_record.h"

namespace doppio {

// One HTML file that needs no other, and has no script. Several runs share their charts.
std::string ReportPage(std::span<const RunRecord> runs);
// Whether the file at `path` is such a page.
bool IsReportPage(const std::string& path);

}  // namespace doppio
