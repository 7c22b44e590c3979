/* A small part of the memory of Arm's MPS2 board. A program that needs more does not link. */
MEMORY
{
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 24K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 10K
}

ENTRY(reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); } > FLASH

    /* The stack comes first, so that it cannot grow into the data. */
    .stack (NOLOAD) : { stack_start = .; . += 512; stack_end = .; } > RAM
    .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : { bss_start = .; *(.bss*) . = ALIGN(4); bss_end = .; } > RAM

    data_image = LOADADDR(.data);
}
