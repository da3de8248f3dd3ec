// Describes each object in Ruby's pages, dead or alive, by its type.
#pragma once

#include "reader/heap/holders/scripts/ruby/state.h"

// Gives each object its type. No slot can then be taken for a part of another object.
void ruby_claim_objects(struct ruby *ruby);

void ruby_describe_objects(struct ruby *ruby);
