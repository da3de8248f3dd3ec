// The status codes by which memattach tells libmemattach, which has started it, how an attach or a recording
// has ended.
//
// memattach's standard output and standard error are then one packet socket. Each status follows the message
// that explains it. It is a packet of two bytes: a NUL, with which no message starts, and an api_status.
#pragma once

// libmemattach sets this variable to ask for statuses.
#define API_STATUS_VARIABLE "MEMATTACH_API_STATUS"

enum api_status { API_FAILED, API_OK, API_ALREADY_RECORDED, API_CANNOT_WRITE, API_STATUSES };
