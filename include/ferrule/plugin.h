/* What a shared library needs in order to be a plugin. docs/extending.md describes the rest.
 *
 *     FERRULE_PLUGIN(result) { return ferrule_register_function("demo.f", ..., result); }
 *
 * A plugin links against nothing: the program that loads it provides the functions of c_api.h. */
#ifndef FERRULE_PLUGIN_H
#define FERRULE_PLUGIN_H

#include <ferrule/c_api.h>

/* It goes up when the interface gains something. Ferrule loads plugins of its own version and of earlier ones. */
#define FERRULE_ABI_VERSION 2

/* What a backend's converter returns, as an int, if its work must be done again when the inputs' shapes change. */
enum { FERRULE_SHAPE_SPECIFIC = 1 };

#ifdef __cplusplus
#define FERRULE_PLUGIN_EXPORT extern "C" FERRULE_API
#else
#define FERRULE_PLUGIN_EXPORT FERRULE_API
#endif

/* Starts the definition of the function that runs once, when the plugin is loaded. It returns a status, and after a
 * failure `result`, a FerruleValue*, holds the message. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument names a parameter. */
#define FERRULE_PLUGIN(result)                                                                   \
  FERRULE_PLUGIN_EXPORT int32_t ferrule_plugin_abi_version(void) { return FERRULE_ABI_VERSION; } \
  FERRULE_PLUGIN_EXPORT FerruleStatus ferrule_plugin_start(FerruleValue* result)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
