#include "reader/trace/overview.h"

#include "reader/trace/table_reader.h"

enum {
    PROCESS_PID,
    PROCESS_START_TICKS,
    PROCESS_END,
    PROCESS_LENGTH,
    PROCESS_REASON,
    PROCESS_DETAIL,
    PROCESS_OTHERS,
    PROCESS_UNRECORDED,
    PROCESS_RSS,
    PROCESS_AGE,
    PROCESS_COLUMNS
};
enum { SERIALS_FIRST, SERIALS_MORE, SERIALS_COLUMNS };

void overview_deinit(struct overview *overview)
{
    free(overview->service);
    free(overview->processes.items);
    free(overview->serials.items);
    *overview = (struct overview){0};
}

static void put_tables(buffer *out, const struct overview *overview)
{
    struct table_writer table = {0};
    vector_for_each(process, &overview->processes) {
        uint64_t length_us = process->to_wall_us - process->from_wall_us;
        uint64_t row[] = {
            [PROCESS_PID] = table_delta(&table, PROCESS_PID, process->pid),
            [PROCESS_START_TICKS] = table_delta(&table, PROCESS_START_TICKS, process->start_ticks),
            [PROCESS_END] = table_delta(&table, PROCESS_END, process->to_wall_us),
            [PROCESS_LENGTH] = length_us,
            [PROCESS_REASON] = process->has_end ? process->end_reason + 1 : 0,
            [PROCESS_DETAIL] = process->end_detail,
            [PROCESS_OTHERS] = process->count - 1,
            [PROCESS_UNRECORDED] = zigzag(length_us - process->recorded_us),
            [PROCESS_RSS] = process->rss,
            [PROCESS_AGE] = process->age_us,
        };
        table_add_row(&table, row, PROCESS_COLUMNS);
    }
    put_table(out, &table);
    vector_for_each(range, &overview->serials) {
        uint64_t row[] = {table_delta(&table, SERIALS_FIRST, range->first), range->last - range->first};
        table_add_row(&table, row, SERIALS_COLUMNS);
    }
    put_table(out, &table);
}

void overview_put_record(buffer *out, const struct overview *overview)
{
    buffer payload = {0};
    put_text(&payload, overview->service ?: "");
    put_varint(&payload, overview->start_ticks);
    put_varint(&payload, overview->start_wall_us);
    put_varint(&payload, overview->age_us);
    put_varint(&payload, overview->end_wall_us);
    put_varint(&payload, overview->coarse_until_us);
    put_varint(&payload, overview->longest_step_us);
    put_varint(&payload, overview->coarseness);
    put_tables(&payload, overview);
    put_record(out, RECORD_OVERVIEW, &payload);
}

static void read_processes(struct overview *overview, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[PROCESS_COLUMNS]; table_next_row(&table, row, PROCESS_COLUMNS);) {
        uint64_t end_us = table_undelta(&table, PROCESS_END, row), length_us = row[PROCESS_LENGTH];
        if (end_us > TRACE_LATEST_US || length_us > end_us || row[PROCESS_OTHERS] > UINT32_MAX) {
            cursor_fail(record);
            return;
        }
        vector_push(&overview->processes,
                    (struct folded_process){
                        table_undelta(&table, PROCESS_PID, row),
                        table_undelta(&table, PROCESS_START_TICKS, row), end_us - length_us, end_us,
                        row[PROCESS_REASON] != 0, row[PROCESS_REASON] - (row[PROCESS_REASON] != 0),
                        row[PROCESS_DETAIL], row[PROCESS_OTHERS] + 1,
                        length_us - unzigzag(row[PROCESS_UNRECORDED]), row[PROCESS_RSS], row[PROCESS_AGE]});
    }
}

void overview_read(struct overview *overview, struct cursor *record)
{
    overview_deinit(overview);
    struct cursor service = cursor_counted(record);
    overview->service =
        must_strndup(cursor_left(&service) ? (const char *)service.at : "", cursor_left(&service));
    overview->start_ticks = cursor_varint(record);
    overview->start_wall_us = cursor_varint(record);
    overview->age_us = cursor_varint(record);
    overview->end_wall_us = cursor_varint(record);
    overview->coarse_until_us = cursor_varint(record);
    overview->longest_step_us = cursor_varint(record);
    overview->coarseness = cursor_varint(record);
    read_processes(overview, record);
    struct table_reader table = table_read(record);
    for (uint64_t row[SERIALS_COLUMNS]; table_next_row(&table, row, SERIALS_COLUMNS);) {
        uint64_t first = table_undelta(&table, SERIALS_FIRST, row);
        vector_push(&overview->serials, (struct serial_range){first, first + row[SERIALS_MORE]});
    }
    if (MAXIMUM(overview->start_wall_us, overview->end_wall_us) > TRACE_LATEST_US)
        cursor_fail(record);
}

bool overview_has_serial(const struct overview *overview, uint64_t serial)
{
    vector_for_each(range, &overview->serials) {
        if (serial >= range->first && serial <= range->last)
            return true;
    }
    return false;
}
