/* Cuts TorchScript's printed code into tokens. One thread at a time. Errors are the context's, and after one every
 * token is TOKEN_END. */
#ifndef KEEL_SCRIPT_LEXER_H
#define KEEL_SCRIPT_LEXER_H

#include "script/value.h"

typedef enum token_kind { TOKEN_END, TOKEN_NAME, TOKEN_NUMBER, TOKEN_STRING, TOKEN_SYMBOL } token_kind;

typedef struct token {
    token_kind kind;
    const char *start;
    size_t length;
    bool starts_line; /* never true inside brackets */
    size_t column;    /* if it starts a line */
} token;

/* To look ahead, copy the struct and take tokens from the copy. */
typedef struct lexer {
    script_context *context;
    const char *source, *end;
    size_t open_brackets;
    token next;
    const char *last_end; /* of the token before that */
} lexer;

/* The source must outlive the lexer. */
lexer lexer_make(script_context *context, const char *source, size_t length);

/* Gives the next token, and moves past it. */
token lexer_take(lexer *l);

/* lexer_sees says whether the next token is this name or symbol. lexer_accept also moves past it if so, and
 * lexer_expect also fails if not. */
bool lexer_sees(const lexer *l, const char *word);
bool lexer_accept(lexer *l, const char *word);
void lexer_expect(lexer *l, const char *word);

static inline bool lexer_at_line_end(const lexer *l) { return l->next.starts_line || l->next.kind == TOKEN_END; }

/* Records KEEL_ERROR_FORMAT, with the line and the token that came instead of `expected`. Gives None. */
script_value lexer_fail(lexer *l, const char *expected);

/* The values of literals. */
script_value lexer_number(lexer *l, token t, bool is_negative);
script_value lexer_string(lexer *l, token t);

#endif
