/* keel backends */
#include "commands.h"
#include "print.h"

keel_status command_backends(const options *o, keel_error *err) {
    bool as_json = has_option(o, OPTION_JSON);
    if (as_json) printf("{\"backends\": [");
    for (size_t i = 0; keel_known_device(i); i++) {
        const keel_device *known = keel_known_device(i);
        char description[512];
        bool is_available = keel_device_probe(known->name, description, sizeof description, err) == KEEL_OK;
        const char *detail = is_available ? description : err->message;
        if (as_json) {
            print_json_named(i, known->name);
            printf(", \"is_available\": %s, \"is_tested\": %s, \"detail\": ", json_bool_text(is_available),
                   json_bool_text(known->is_tested));
            print_json_string(stdout, detail);
            printf("}");
        } else {
            printf("%-11s%s%s%s\n", known->name, known->is_tested ? "" : "(untested on hardware) ",
                   is_available ? "" : "not available: ", detail);
        }
    }
    if (as_json) printf("]}\n");
    return KEEL_OK;
}
