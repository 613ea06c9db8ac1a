/* keel backends */
#include "backends/backend.h"
#include "commands.h"
#include "print.h"

keel_status command_backends(const options *o, keel_error *err) {
    bool as_json = has_option(o, OPTION_JSON);
    if (as_json) printf("{\"backends\": [");
    for (size_t i = 0; backend_name(i); i++) {
        device opened;
        bool is_available = device_open(backend_name(i), &opened, err) == KEEL_OK;
        const char *detail = is_available ? opened.description : err->message;
        if (as_json) {
            print_json_named(i, backend_name(i));
            printf(", \"is_available\": %s, \"detail\": ", json_bool_text(is_available));
            print_json_string(stdout, detail);
            printf("}");
        } else {
            printf("%-8s%s%s\n", backend_name(i), is_available ? "" : "not available: ", detail);
        }
        if (is_available) device_close(&opened);
    }
    if (as_json) printf("]}\n");
    return KEEL_OK;
}
