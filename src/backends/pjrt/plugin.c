#include "backends/pjrt/plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/platform.h"

#define GOOGLE_PCI_VENDOR 0x1ae0

/* ---- The plugin ---- */

typedef struct known_plugin {
    const char *name, *package, *files[3];
} known_plugin;

static const known_plugin known_plugins[] = {
    {"cpu", "xla-cpu-pjrt", {"xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"}},
    {"cuda",
     "xla-cuda13-pjrt",
     {"xla_plugins/xla_cuda13_pjrt/xla_gpu_pjrt.so", "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
      "jax_plugins/xla_cuda12/xla_cuda_plugin.so"}},
    {"tpu", "libtpu", {"libtpu/libtpu.so"}}};

static keel_status find_known(const known_plugin *plugin, package_path *out, keel_error *err) {
    for (size_t i = 0; i < COUNT_OF(plugin->files) && plugin->files[i]; i++) {
        if (packages_find(plugin->files[i], out)) return KEEL_OK;
    }
    return error_set(err, KEEL_ERROR_DEVICE,
                     "the PJRT plugin '%s' was not found; install the Python package %s, and outside Python put its "
                     "site-packages folder in " PACKAGE_PATH_VARIABLE ", or give the plugin's path",
                     plugin->name, plugin->package);
}

static const char *file_name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

keel_status pjrt_guard_libtpu(const char *path, keel_error *err) {
    if (!strstr(file_name_of(path), "libtpu")) return KEEL_OK;
    if (!platform_has_pci_vendor(GOOGLE_PCI_VENDOR)) {
        return error_set(err, KEEL_ERROR_DEVICE, "'%s' was not loaded, because this machine has no TPU", path);
    }
    if (getenv("TPU_SKIP_MDS_QUERY")) return KEEL_OK;
    return error_set(err, KEEL_ERROR_DEVICE,
                     "'%s' was not loaded, because it would query a cloud metadata server; set TPU_SKIP_MDS_QUERY=1, "
                     "and give the TPU's topology in the environment",
                     path);
}

/* Takes ":N" and ":tf32" off the end of the name. */
static keel_status take_suffixes(char *name, int *ordinal, bool *allows_tf32, keel_error *err) {
    for (char *colon; (colon = strrchr(name, ':')); *colon = '\0') {
        size_t digits = strspn(colon + 1, "0123456789");
        if (strcmp(colon + 1, "tf32") == 0) {
            *allows_tf32 = true;
        } else if (digits == 0 || colon[1 + digits] != '\0') {
            break;
        } else if (digits > 4) {
            return error_set(err, KEEL_ERROR_DEVICE, "no PJRT plugin has a device %s", colon + 1);
        } else {
            *ordinal = (int)strtol(colon + 1, NULL, 10);
        }
    }
    return KEEL_OK;
}

/* XLA's own plugins for GPUs. Another might refuse options that it does not know. */
static bool takes_gpu_options(const char *path) {
    static const char *const names[] = {"xla_gpu_pjrt", "xla_cuda_plugin", "xla_rocm_plugin", "pjrt_c_api_gpu_plugin"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strstr(file_name_of(path), names[i])) return true;
    }
    return false;
}

keel_status pjrt_locate(const char *name, pjrt_opening *out, bool *allows_tf32, keel_error *err) {
    *out = (pjrt_opening){0};
    *allows_tf32 = false;
    if (!HAS_CHILD_PROCESSES) return error_set(err, KEEL_ERROR_DEVICE, "Keel cannot run PJRT plugins on this system");
    char *path = out->plugin.text;
    if ((size_t)snprintf(path, sizeof out->plugin.text, "%s", name ? name : "") >= sizeof out->plugin.text) {
        return error_set(err, KEEL_ERROR_DEVICE, "the plugin's path is too long");
    }
    KEEL_TRY(take_suffixes(path, &out->ordinal, allows_tf32, err));
    if (!*path)
        return error_set(err, KEEL_ERROR_DEVICE, "the device 'pjrt' needs a plugin, as in pjrt:cpu or pjrt:<path>");
    for (size_t i = 0; i < COUNT_OF(known_plugins); i++) {
        size_t length = strlen(known_plugins[i].name);
        if (strncmp(path, known_plugins[i].name, length) != 0 || (path[length] && path[length] != ':')) continue;
        if (path[length]) {
            return error_set(err, KEEL_ERROR_DEVICE, "'pjrt:%s' is not of the form pjrt:<plugin>[:N][:tf32]", name);
        }
        KEEL_TRY(find_known(&known_plugins[i], &out->plugin, err));
        break;
    }
    if (file_name_of(path) != path && !platform_make_absolute(path, sizeof out->plugin.text)) {
        return error_set(err, KEEL_ERROR_DEVICE, "cannot tell the whole path of '%s'", path);
    }
    out->takes_gpu_options = takes_gpu_options(path);
    return KEEL_OK;
}

/* ---- The program ---- */

/* Only the static library has these: see cmake/Child.cmake. */
#ifdef __ELF__
extern const char pjrt_image_start[] __attribute__((weak, visibility("hidden")));
extern const char pjrt_image_end[] __attribute__((weak, visibility("hidden")));
#else
static const char *const pjrt_image_start = NULL, *const pjrt_image_end = NULL;
#endif

keel_status pjrt_find_program(package_path *path, child_program *out, keel_error *err) {
    *out = (child_program){PJRT_PROGRAM_NAME, path->text};
    if (pjrt_image_start) {
        *out = (child_program){PJRT_PROGRAM_NAME, NULL, pjrt_image_start, (size_t)(pjrt_image_end - pjrt_image_start)};
        return KEEL_OK;
    }
    if (packages_find_installed("libexec/" PJRT_PROGRAM_NAME, path)) return KEEL_OK;
    if (packages_find("keel/libexec/" PJRT_PROGRAM_NAME, path)) return KEEL_OK; /* for a wheel's command */
    return error_set(err, KEEL_ERROR_DEVICE,
                     "the program " PJRT_PROGRAM_NAME ", which runs PJRT plugins, was not found. It is installed with "
                     "Keel, and belongs in a folder named libexec beside the library or beside the library's folder");
}
