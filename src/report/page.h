#pragma once

#include <span>
#include <string>

#include "report/run_record.h"

namespace doppio {

// Returns a self-contained HTML page without scripts. Several runs share their charts.
std::string ReportPage(std::span<const RunRecord> runs);
// Whether the file at `path` is a page that ReportPage made.
bool IsReportPage(const std::string& path);

}  // namespace doppio
