#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* As in a library, the sizes are not known when it is compiled. */
size_t k_means_dimensions = 8, k_means_clusters = 12;

static size_t nearest(const double *point, const double *centres, size_t clusters, size_t dimensions) {
    size_t best = 0;
    double best_distance = 1e300;
    for (size_t cluster = 0; cluster < clusters; cluster++) {
        double distance = 0;
        for (size_t d = 0; d < dimensions; d++) {
            double difference = point[d] - centres[cluster * dimensions + d];
            distance += difference * difference;
        }
        if (distance < best_distance)
            best_distance = distance, best = cluster;
    }
    return best;
}

uint64_t k_means(const uint8_t *bytes, size_t len) {
    size_t dimensions = k_means_dimensions, clusters = k_means_clusters, count = len / 64;
    double *points = calloc((count + clusters) * dimensions, sizeof *points);
    double *centres = points + count * dimensions;
    for (size_t i = 0; i < (count + clusters) * dimensions; i++)
        points[i] = bytes[i];
    uint64_t digest = 0;
    for (int round = 0; round < 5; round++)
        for (size_t i = 0; i < count; i++) {
            const double *point = points + i * dimensions;
            size_t cluster = nearest(point, centres, clusters, dimensions);
            for (size_t d = 0; d < dimensions; d++)
                centres[cluster * dimensions + d] += (point[d] - centres[cluster * dimensions + d]) / 64;
            digest = digest * 31 + cluster;
        }
    free(points);
    return digest;
}
