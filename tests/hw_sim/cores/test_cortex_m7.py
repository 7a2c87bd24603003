import pytest

from hw_sim.machine import Machine
from tests.hw_sim.assembly import assemble_functions
from tests.hw_sim.cores.rules import build_rule_test

USE = "eor r6, r4, r6"
FMA = "vfma.f32 s0, s1, s2"
RULES = {
    "jnk0le's pipeline notes, STM32H743": [
        ("independent instructions pair", "eor r4, r4, r5; eor r6, r6, r7; add r8, r8, #1; mov r9, #0", 2),
        ("dependent ones do not", f"eor r4, r4, r5; {USE}", 2),
        ("a sum in the first slot is forwarded at once", f"add r4, r4, r5; {USE}", 1),
        ("so is a shift", f"lsl r4, r5, #3; {USE}", 1),
        ("MOVW and MOVT pair", "movw r4, #1; movt r4, #2", 1),
        ("a shifted operand is needed a cycle early", "eor r4, r4, r5; eor r6, r6, r4, ror #8", 3),
        ("so is an address", "eor r0, r0, r2; ldr r4, [r0]", 3),
        ("so is a bit field's source", "eor r4, r4, r5; ubfx r6, r4, #1, #3", 3),
        ("two shifted operands do not pair", "eor r4, r4, r5, ror #8; eor r6, r6, #0x1fc0", 2),
        ("two DSP instructions do not pair", "uadd8 r4, r4, r5; uxtb r6, r7", 2),
        ("they take the first slot", "eor r4, r4, r5; uxtb r6, r7", 2),
        ("and pair from there", "uxtb r6, r7; eor r4, r4, r5", 1),
        ("multiplies do not pair", "mul r4, r5, r6; mul r7, r5, r6", 2),
        ("nor with a store", "mul r4, r5, r6; str r7, [r0]", 2),
        ("accumulators chain", "smlad r4, r5, r6, r4; smlad r4, r5, r6, r4; smlad r4, r5, r6, r4", 3),
        ("a product takes 2", f"mul r4, r5, r7; {USE}", 3),
        ("a loaded word takes 1", f"ldr r4, [r0]; {USE}", 2),
        ("but 2 to a multiplier", "ldr r4, [r0]; mul r6, r4, r7", 3),
        ("a loaded byte takes 2", f"ldrb r4, [r0]; {USE}", 3),
        ("loads from two banks pair", "ldr r4, [r0]; ldr r5, [r0, #4]", 1),
        ("from one bank they do not", "ldr r4, [r0]; ldr r5, [r0, #8]", 2),
        ("an unaligned load adds 3", "ldr r4, [r0, #1]", 4),
        ("stores do not pair", "str r4, [r0]; str r5, [r0, #4]", 2),
        ("a result is stored in the same cycle", "ldrb r4, [r0]; str r4, [r1]", 1),
        ("LDM moves two words a cycle, alone", "eor r9, r9, #1; ldm r0, {r4-r8}; eor r9, r9, #1", 1 + 3 + 1),
        ("STM off a doubleword adds 1", "strd r4, r5, [r0]; strd r4, r5, [r0, #4]", 1 + 2),
        ("a skipped instruction costs as much", "cmp r2, #0; it ne; ldmne r0, {r4-r9}", 1 + 3),
        ("a branch that is not taken pairs", "cbnz r2, 1f; eor r4, r4, r5; 1:", 1),
        ("a taken one pairs after two short ones", "movs r4, #0; movs r5, #0; b.w 1f; 1: eor r6, r6, r7", 2),
        ("and not otherwise", "mov.w r4, #0; mov.w r5, #0; b.w 1f; 1: eor r6, r6, r7", 3),
        ("float arithmetic does not pair", "vadd.f32 s0, s1, s2; vmul.f32 s3, s4, s5", 2),
        ("its results take 3", "vadd.f32 s0, s1, s2; vmul.f32 s3, s0, s5", 4),
        ("but 1 to be stored", "vadd.f32 s0, s1, s2; vstr s0, [r0]", 2),
        ("VFMA's accumulator takes 3", f"{FMA}; {FMA}", 4),
        ("even from VLDR", f"vldr s0, [r0]; {FMA}", 4),
        ("its product takes 5", f"{FMA}; vmul.f32 s3, s0, s5", 6),
        ("it does not pair with VLDR", f"{FMA}; vldr s4, [r0]; vfma.f32 s5, s1, s2", 3),
        ("and VLDR out of the second slot", f"{FMA}; vstr s0, [r0]; vldr s4, [r0]", 5),
        ("it keeps VADD out for 3", f"{FMA}; vadd.f32 s3, s4, s5", 5),
        ("VLDRs pair", "vldr s0, [r0]; vldr s1, [r0, #4]", 1),
        ("moving two registers pairs with nothing", "vmov r4, r5, s0, s1; eor r6, r6, r7", 2),
        ("a float division blocks for 16", "vdiv.f32 s0, s1, s2", 16),
        ("double sums and products", "vadd.f64 d0, d1, d2; vmul.f64 d3, d1, d2", 2 + 5),
        ("double division and accumulation", "vdiv.f64 d4, d1, d2; vfma.f64 d5, d1, d2", 30 + 8),
    ],
    "LLVM's ARMScheduleM7.td": [
        ("saturation takes 2", f"qadd r4, r5, r7; {USE}", 3),
        ("a written-back base is ready in the next cycle", "ldr r4, [r0], #4; ldr r5, [r0], #4", 2),
        ("special registers and barriers take 3, alone", "eor r4, r4, r5; dmb; eor r6, r6, r7", 1 + 3 + 1),
    ],
    "assumed": [
        ("the quickest division takes 3", "udiv r4, r2, r3", 3),
        ("it finds two bits a cycle", "mov.w r4, #-1; mov.w r5, #1; udiv r4, r4, r5", 1 + 3 + 16),
        ("ISB takes 8", "isb", 8),
    ],
}

SINGLE_ISSUE = "mrs ip, primask"
measure_cycles, test_rule = build_rule_test("cortex-m7", RULES, SINGLE_ISSUE, SINGLE_ISSUE)


@pytest.mark.parametrize(("between", "penalty"), [("", 8), ("ldm sp, {r4-r9}", 6)])
def test_misprediction_costs_8_cycles_or_6_with_early_flags(between, penalty):
    """The penalties are jnk0le's. That the predictor is a two-bit counter is assumed."""
    code = f"cmp.w r0, #0; {between}; bne.w 1f; nop.w; 1: {SINGLE_ISSUE}; bx lr"
    machine = Machine(assemble_functions("cortex-m7", {"f": code}), "cortex-m7")
    calls = [machine.call_function("f", taken).cycles for taken in (1, 0, 0, 0, 1, 1, 1, 0, 1)]
    assert [cycles - calls[6] for cycles in (*calls[4:6], calls[8])] == [penalty, penalty, 0]


def test_cold_branch_costs_4_extra_cycles_and_cold_return_6():
    """Assumed, from the range in LLVM's ARMScheduleM7.td."""
    machine = Machine(assemble_functions("cortex-m7", {"f": f"b.w 1f; nop; 1: {SINGLE_ISSUE}; bx lr"}), "cortex-m7")
    cold, warm = machine.call_function("f").cycles, machine.call_function("f").cycles
    machine.flush_caches()
    assert (cold - warm, machine.call_function("f").cycles) == (4 + 6, cold)
