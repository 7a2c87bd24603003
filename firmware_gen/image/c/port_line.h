/* The port's console as the line of anc_link.h. */
#ifndef PORT_LINE_H
#define PORT_LINE_H

#include "anc_link.h"
#include "port.h"

static int read_port(void *context)
{
    (void)context;
    return port_read();
}

static bool write_port(void *context, uint8_t byte)
{
    (void)context;
    return port_write(byte);
}

static const anc_line_t port_line = {read_port, write_port, 0};

#endif
