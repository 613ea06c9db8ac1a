/* keel backends */
#include "backends/backend.h"
#include "commands.h"
#include "print.h"

keel_status command_backends(const options *o, keel_error *err) {
    bool as_json = has_option(o, OPTION_JSON);
    if (as_json) printf("{\"backends\": [");
    for (size_t i = 0; i < backend_count; i++) {
        device opened;
        bool is_available = device_open(backends[i]->name, &opened, err) == KEEL_OK;
        const char *detail = is_available ? opened.description : err->message;
        if (as_json) {
            print_json_named(i, backends[i]->name);
            printf(", \"is_available\": %s, \"detail\": ", json_bool_text(is_available));
            print_json_string(stdout, detail);
            printf("}");
        } else {
            printf("%-8s%s%s\n", backends[i]->name, is_available ? "" : "not available: ", detail);
        }
    }
    if (as_json) printf("]}\n");
    return KEEL_OK;
}
