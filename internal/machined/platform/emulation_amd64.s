#include "textflag.h"

// func hypervisor() uint32
TEXT ·hypervisor(SB), NOSPLIT, $0-4
	MOVL $0x40000000, AX
	XORL CX, CX
	CPUID
	MOVL BX, ret+0(FP)
	RET
