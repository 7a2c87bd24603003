/* Included before every file of an image, so that the library's hot parts land in the linker script's sections. */
#ifndef PORT_SECTIONS_H
#define PORT_SECTIONS_H

#undef EA_FAST_CODE
#undef EA_FAST_DATA
#undef EA_TABLE
#undef EA_PARAMETERS
#define EA_FAST_CODE __attribute__((section(".fast_code")))
#define EA_FAST_DATA __attribute__((section(".fast_data")))
#define EA_TABLE __attribute__((section(".tables")))
#define EA_PARAMETERS __attribute__((section(".parameters")))

/* These stay in flash: code that runs before anything is copied, and constants that are seldom read. */
#define PORT_BOOT_CODE __attribute__((section(".boot.code")))
#define PORT_BOOT_DATA __attribute__((section(".boot.data")))
/* Beside the parameters, in the slot of store.h. */
#define PORT_SLOT_DATA __attribute__((section(".slot.data")))

#endif
