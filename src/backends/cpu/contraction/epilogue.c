#include "backends/cpu/contraction/epilogue.h"

#include <math.h>

void epilogue_request_layouts(const cpu_site *site, axis_order order, bool stores_once, cpu_layout_request *request) {
    request->output_order = order;
    for (int i = IR_EPILOGUE_BIAS; i < IR_EPILOGUE_END; i++) {
        if (site->inputs[i].dtype == KEEL_NO_DTYPE) continue;
        bool is_residual = i == IR_EPILOGUE_RESIDUAL;
        request->inputs[i].relayout = true;
        request->inputs[i].order = is_residual ? order : order_row_major();
        request->inputs[i].may_overwrite = is_residual && stores_once;
    }
}

/* Whether the program is a chain of maxima and minima with numbers. It is walked from the result to the input. */
static bool find_clamp(map_program program, float *low, float *high) {
    *low = -INFINITY;
    *high = INFINITY;
    const map_instruction *step = &program.code[program.count - 1];
    while (step->opcode == MAP_MAX || step->opcode == MAP_MIN) {
        const map_instruction *first = &program.code[step->operands[0]], *second = &program.code[step->operands[1]];
        const map_instruction *bound = first->opcode == MAP_CONST ? first : second;
        if (bound->opcode != MAP_CONST || isnan(bound->value.f)) return false;
        float clamped_bound = fminf(fmaxf((float)bound->value.f, *low), *high);
        *(step->opcode == MAP_MAX ? low : high) = clamped_bound;
        step = bound == first ? second : first;
    }
    return step->opcode == MAP_INPUT;
}

bool epilogue_prepare(const cpu_site *site, region *memory, epilogue *out) {
    *out = (epilogue){0};
    if (site->program.count == 0) return true;
    if (find_clamp(site->program, &out->low, &out->high)) {
        out->has_low = out->low != -INFINITY;
        out->has_high = out->high != INFINITY;
        return true;
    }
    out->activation = activation_prepare(site->program, site->isa, memory);
    return out->activation != NULL;
}
