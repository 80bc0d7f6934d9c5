# `make dist` builds the static binaries. The build context is its dist folder.
FROM scratch
ARG TARGETARCH
COPY helmrelease-guard-linux-$TARGETARCH /helmrelease-guard
USER 65532:65532
ENTRYPOINT ["/helmrelease-guard"]
