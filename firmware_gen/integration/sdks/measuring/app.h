/* The memory of the measuring example. */
#ifndef APP_H
#define APP_H

#include "anc.h"

typedef struct {
    anc_t anc;
} app_memory_t;

extern app_memory_t app_memory;

#endif
