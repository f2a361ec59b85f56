/* The first process of the emulated machine. It gives /runner each of /requests/0, /requests/1 and so on, and sends
 * each exit status and reply to the port that Bochs copies to its own output. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/io.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OUTPUT_PORT = 0xe9 };

static void serve(int request) {
  const int reply = open("/reply", O_RDWR | O_CREAT | O_TRUNC, 0600);
  if (fork() == 0) {
    dup2(request, STDIN_FILENO);
    dup2(reply, STDOUT_FILENO);
    execl("/runner", "runner", NULL);
    _exit(127);
  }
  int status = 0;
  wait(&status);
  const int64_t header[2] = {status, lseek(reply, 0, SEEK_END)};
  outsb(OUTPUT_PORT, header, sizeof header);
  char piece[4096];
  lseek(reply, 0, SEEK_SET);
  for (ssize_t size; (size = read(reply, piece, sizeof piece)) > 0;) outsb(OUTPUT_PORT, piece, size);
  close(reply);
}

int main(void) {
  mount("proc", "/proc", "proc", 0, NULL);
  ioperm(OUTPUT_PORT, 1, 1);
  outsb(OUTPUT_PORT, "REPLIES:", 8);
  for (int number = 0;; ++number) {
    char path[32];
    snprintf(path, sizeof path, "/requests/%d", number);
    const int request = open(path, O_RDONLY);
    if (request < 0) return reboot(RB_POWER_OFF);
    serve(request);
    close(request);
  }
}
