/* Preloaded into softIoc, which binds some UDP sockets to every interface, whatever the EPICS_* variables say.
   With this, each of its sockets is on 127.0.0.1. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <netinet/in.h>

static int bind_loopback(int socket, in_port_t port) {
    int (*next)(int, const void *, socklen_t) = dlsym(RTLD_NEXT, "bind");
    struct sockaddr_in local = {.sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return next(socket, &local, sizeof local);
}

int bind(int socket, const struct sockaddr *address, socklen_t length) {
    return address->sa_family == AF_INET ? bind_loopback(socket, ((const struct sockaddr_in *)address)->sin_port) : -1;
}

/* Sending would bind a new socket to every interface. On a socket that is bound already, the extra bind just fails. */
ssize_t sendto(int socket, const void *data, size_t size, int flags, const struct sockaddr *to, socklen_t length) {
    ssize_t (*next)(int, const void *, size_t, int, const void *, socklen_t) = dlsym(RTLD_NEXT, "sendto");
    bind_loopback(socket, 0);
    return next(socket, data, size, flags, to, length);
}
