#pragma once

/* In the forked copy: finds what is alive, gives it types, and sends it to the describer. */
void heapstats_send_graph(void);
