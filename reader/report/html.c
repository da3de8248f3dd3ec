#include "reader/report/report.h"

void report_html(const struct report *report)
{
    (void)report;
}
