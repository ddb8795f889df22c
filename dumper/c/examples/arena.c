/* A pool that carves tokens out of one chunk. Prints the name of its dump. */
#include "check.h"

struct token { struct token *next; char text[56]; };

static char *chunk;
static struct token *keywords;

static struct token *new_token(struct token *next) {
  static size_t used = 64;
  struct token *token = (struct token *)(chunk + used);
  used += sizeof *token;
  token->next = next;
  check(heapstats_declare_block(token, sizeof *token, "Token"));
  return token;
}

int main(void) {
  char path[4096];
  chunk = calloc(1, 1 << 20);
  check(heapstats_name_type(chunk, "TokenChunk"));
  check(heapstats_add_root(&keywords, sizeof keywords, "keyword table"));
  for (int index = 0; index < 10000; index++) keywords = new_token(keywords);
  check(heapstats_dump(NULL, path, sizeof path));
  puts(path);
  check(heapstats_forget_blocks(chunk, 1 << 20));
  free(chunk);
}
