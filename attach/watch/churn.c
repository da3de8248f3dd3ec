#include "attach/watch/churn.h"

#include "attach/base/console.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <stdio.h>

#define SECONDS(count) ((uint64_t)1000000 * (count))

// Each end adds a debt, which passing time pays off. So about 16 commands are logged and recorded, and then
// one a minute. Of workers, about 250 are logged and 1,000 recorded.
enum { ALLOWANCE_S = 1024, COMMAND_DEBT_S = 64, WORKER_LOG_DEBT_S = 4, WORKER_DEBT_S = 1 };
enum { SHORT_COMMAND_S = 60, SHORT_WORKER_S = 10, SAY_EVERY_S = 24 * 3600 };

static const struct churn_entry *find(const struct churn *churn, const char *name)
{
    for (size_t i = 0; i < LENGTH(churn->entries); i++) {
        if (text_equal(churn->entries[i].name, name))
            return &churn->entries[i];
    }
    return NULL;
}

static struct churn_entry *find_or_replace(struct churn *churn, const char *name)
{
    const struct churn_entry *found = find(churn, name);
    if (found)
        return &churn->entries[found - churn->entries];
    struct churn_entry *quietest = churn->entries;
    for (size_t i = 0; i < LENGTH(churn->entries); i++) {
        if (churn->entries[i].log_debt_until_us < quietest->log_debt_until_us)
            quietest = &churn->entries[i];
    }
    *quietest = (struct churn_entry){0};
    snprintf(quietest->name, sizeof quietest->name, "%s", name);
    return quietest;
}

static uint64_t age_under(const struct churn_entry *entry, uint64_t debt_until_us)
{
    bool is_over = debt_until_us > monotonic_us() + SECONDS(ALLOWANCE_S - COMMAND_DEBT_S);
    return is_over ? entry->longest_life_us * 3 / 2 + SECONDS(1) : 0;
}

// The debt is capped, so that a burst is forgotten within the time of one allowance.
static void add_debt(uint64_t *until_us, unsigned debt_s)
{
    uint64_t now = monotonic_us();
    *until_us = MINIMUM(MAXIMUM(*until_us, now) + SECONDS(debt_s), now + SECONDS(ALLOWANCE_S));
}

static void say_now_and_then(const struct churn_entry *entry, uint64_t *said_us, const char *verb)
{
    if (*said_us && monotonic_us() - *said_us < SECONDS(SAY_EVERY_S))
        return;
    *said_us = monotonic_us();
    console_say("many processes named %s end soon after they start; while that lasts, most are %s only once "
                "they have run for %s",
                entry->name, verb, human_duration(age_under(entry, entry->log_debt_until_us)).text);
}

void churn_note_end(struct churn *churn, const char *name, uint64_t life_us, bool is_command)
{
    if (life_us > SECONDS(is_command ? SHORT_COMMAND_S : SHORT_WORKER_S))
        return;
    struct churn_entry *entry = find_or_replace(churn, name);
    // The longest life fades, so that one slow process does not hold up all later ones.
    entry->longest_life_us = MAXIMUM(life_us, entry->longest_life_us / 8 * 7);
    add_debt(&entry->log_debt_until_us, is_command ? COMMAND_DEBT_S : WORKER_LOG_DEBT_S);
    add_debt(&entry->recording_debt_until_us, is_command ? COMMAND_DEBT_S : WORKER_DEBT_S);
    if (age_under(entry, entry->recording_debt_until_us))
        say_now_and_then(entry, &entry->said_recording_us, "recorded");
    else if (age_under(entry, entry->log_debt_until_us))
        say_now_and_then(entry, &entry->said_log_us, "logged");
}

uint64_t churn_age_to_log(const struct churn *churn, const char *name)
{
    const struct churn_entry *entry = find(churn, name);
    return entry ? age_under(entry, entry->log_debt_until_us) : 0;
}

uint64_t churn_age_to_record(const struct churn *churn, const char *name)
{
    const struct churn_entry *entry = find(churn, name);
    return entry ? age_under(entry, entry->recording_debt_until_us) : 0;
}
