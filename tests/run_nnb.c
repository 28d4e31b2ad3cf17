/* Runs an .nnb file on nnabla's C runtime: run_nnb POLICY INPUTS OUTPUTS.
 *
 * INPUTS holds float32 values: each input of the first observation, then of the next, and so on.
 * OUTPUTS gets the policy's answers in the same way.
 */
#include <stdio.h>
#include <stdlib.h>

#include <nnablart/network.h>
#include <nnablart/runtime.h>

static void require(int holds, const char *failure) {
  if (!holds) {
    fprintf(stderr, "%s\n", failure);
    exit(1);
  }
}

static void *read_whole(const char *path) {
  FILE *file = fopen(path, "rb");
  require(file && fseek(file, 0, SEEK_END) == 0, "cannot open the policy");
  size_t size = ftell(file);
  rewind(file);
  void *data = malloc(size);
  require(data && fread(data, 1, size, file) == size, "cannot read the policy");
  fclose(file);
  return data;
}

static int read_observation(rt_context_pointer context, FILE *inputs) {
  for (int i = 0; i < rt_num_of_input(context); i++) {
    size_t size = rt_input_size(context, i);
    size_t found = fread(rt_input_buffer(context, i), sizeof(float), size, inputs);
    if (i == 0 && found == 0) {
      return 0;
    }
    require(found == size, "the inputs end within an observation");
  }
  return 1;
}

int main(int argc, char **argv) {
  require(argc == 4, "usage: run_nnb POLICY INPUTS OUTPUTS");
  FILE *inputs = fopen(argv[2], "rb"), *outputs = fopen(argv[3], "wb");
  require(inputs && outputs, "cannot open the inputs or the outputs");
  rt_context_pointer context = NULL;
  require(rt_allocate_context(&context) == RT_RET_NOERROR, "no memory for the runtime");
  require(rt_initialize_context(context, read_whole(argv[1])) == RT_RET_NOERROR,
          "the runtime refuses the policy");
  require(rt_num_of_input(context) > 0, "the policy has no input");
  while (read_observation(context, inputs)) {
    require(rt_forward(context) == RT_RET_NOERROR, "the runtime cannot run the policy");
    for (int i = 0; i < rt_num_of_output(context); i++) {
      fwrite(rt_output_buffer(context, i), sizeof(float), rt_output_size(context, i), outputs);
    }
  }
  return fclose(outputs) != 0;
}
