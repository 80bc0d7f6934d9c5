# `make dist` builds the static binary. The build context is its dist folder.
FROM scratch
COPY helmrelease-guard /helmrelease-guard
USER 65532:65532
ENTRYPOINT ["/helmrelease-guard"]
