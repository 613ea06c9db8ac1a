/* Finding a row by name, and deriving the forms that have no row of their own. */
#include "aten/operator.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "aten/schema.h"
#include "base/hash.h"

#define MAX_NAME 128
#define RECENT_ROWS 512

/* "add_" and "Tensor" of "aten.add_.Tensor". The default overload is "". */
typedef struct split_name {
    char base[MAX_NAME], overload[MAX_NAME];
} split_name;

static bool lists_name(const char *names, const char *name, size_t length) {
    for (const char *at = strstr(names, name); at; at = strstr(at + 1, name)) {
        if ((at == names || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0')) return true;
    }
    return false;
}

static const aten_row *find_row(const char *base, const char *overload) {
    char name[2 * MAX_NAME + 1];
    int length = snprintf(name, sizeof name, "%s%s%s", base, overload[0] ? "." : "", overload);
    if (length <= 0 || (size_t)length >= sizeof name || strchr(name, ' ')) return NULL;

    /* Recent answers are cached, because a search costs more than recording an operator, and each _foreach_ call
     * searches. */
    static _Atomic(const aten_row *) recent[RECENT_ROWS];
    _Atomic(const aten_row *) *slot = &recent[hash_bytes((hash128){0}, name, (size_t)length).low % RECENT_ROWS];
    const aten_row *row = atomic_load_explicit(slot, memory_order_relaxed);
    if (row && lists_name(row->names, name, (size_t)length)) return row;
    for (size_t f = 0; f < aten_family_count; f++) {
        const aten_family *family = aten_families[f];
        for (row = family->rows; row < family->rows + family->count; row++) {
            if (!lists_name(row->names, name, (size_t)length)) continue;
            atomic_store_explicit(slot, row, memory_order_relaxed);
            return row;
        }
    }
    return NULL;
}

static bool strip_suffix(char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    if (length < suffix_length || strcmp(string + length - suffix_length, suffix) != 0) return false;
    string[length - suffix_length] = '\0';
    return true;
}

/* Some in-place overloads are named unlike the plain ones that take the same arguments. */
static const struct {
    const char *base, *overload, *plain_overload;
} renamed_in_place[] = {
    {"pow", "Scalar", "Tensor_Scalar"},
    {"pow", "Tensor", "Tensor_Tensor"},
    {"float_power", "Scalar", "Tensor_Scalar"},
    {"float_power", "Tensor", "Tensor_Tensor"},
    {"floor_divide", "Tensor", ""},
    {"ldexp", "", "Tensor"},
    {"transpose", "", "int"},
};

static const aten_row *find_in_place(split_name name) {
    if (strncmp(name.base, "__i", 3) == 0) {
        memmove(name.base + 2, name.base + 3, strlen(name.base + 3) + 1);
        return find_row(name.base, name.overload);
    }
    if (!strip_suffix(name.base, "_")) return NULL;
    for (size_t i = 0; i < COUNT_OF(renamed_in_place); i++) {
        if (strcmp(name.base, renamed_in_place[i].base) == 0 &&
            strcmp(name.overload, renamed_in_place[i].overload) == 0) {
            return find_row(name.base, renamed_in_place[i].plain_overload);
        }
    }
    return find_row(name.base, name.overload);
}

static const aten_row *find_out(split_name name) {
    if (strcmp(name.overload, "IntList_out") == 0) return find_row(name.base, "dim_IntList");
    if (strip_suffix(name.overload, "_out")) return find_row(name.base, name.overload);
    if (strcmp(name.overload, "out") != 0) return NULL;
    const aten_row *row = find_row(name.base, "Tensor");
    return row ? row : find_row(name.base, "");
}

static const aten_row *find_copy(split_name name) {
    if (!strip_suffix(name.base, "_copy")) return NULL;
    const aten_row *row = find_row(name.base, name.overload);
    return row && (row->flags & ATEN_VIEW) ? row : NULL;
}

static const aten_row *find_form(const char *full_name, aten_form *form) {
    *form = ATEN_FORM_PLAIN;
    if (strlen(full_name) >= MAX_NAME) return NULL;
    if (strncmp(full_name, "aten.", 5) != 0) return strchr(full_name, '.') ? find_row(full_name, "") : NULL;

    split_name name = {0};
    const char *base = full_name + 5, *dot = strchr(base, '.');
    memcpy(name.base, base, dot ? (size_t)(dot - base) : strlen(base));
    if (dot && strcmp(dot, ".default") != 0) memcpy(name.overload, dot + 1, strlen(dot + 1));

    const aten_row *row = find_row(name.base, name.overload);
    if (!row && (row = find_in_place(name))) *form = ATEN_FORM_IN_PLACE;
    if (!row && (row = find_out(name))) *form = ATEN_FORM_OUT;
    if (!row && (row = find_copy(name))) *form = ATEN_FORM_COPY;
    return row;
}

static bool takes_complex(const aten_row *row) {
    for (size_t f = 0; f < aten_family_count; f++) {
        for (size_t r = 0; aten_families[f]->takes_complex && r < aten_families[f]->count; r++) {
            if (row == &aten_families[f]->rows[r]) return true;
        }
    }
    return row->flags & ATEN_TAKES_COMPLEX;
}

keel_status aten_find_operator(const char *name, region *memory, const aten_operator **out, keel_error *err) {
    *out = NULL;
    aten_form form;
    const aten_row *row = find_form(name, &form);
    if (!row) return KEEL_OK;

    aten_parameter *parameters;
    size_t count;
    KEEL_TRY(schema_parse(row->schema, memory, &parameters, &count, err));
    if (form == ATEN_FORM_OUT)
        parameters[count++] = (aten_parameter){.name = "out", .is_written = true, .is_keyword_only = true};
    if (form == ATEN_FORM_IN_PLACE) {
        if (count == 0 || parameters[0].type != ATEN_TYPE_TENSOR || parameters[0].is_list) return KEEL_OK;
        parameters[0].is_written |= !(row->flags & ATEN_VIEW);
    }

    aten_operator op = {region_string(memory, name, strlen(name)), row, form, parameters, count, takes_complex(row)};
    *out = op.name ? region_copy(memory, &op, sizeof op) : NULL;
    return *out ? KEEL_OK : error_no_memory(err, "an operator");
}

unsigned aten_operator_flags(const char *name) {
    aten_form form;
    const aten_row *row = find_form(name, &form);
    return row ? row->flags : 0;
}
