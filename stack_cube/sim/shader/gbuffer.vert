#version 450

// One pass of Lambert shading. A software renderer pays for every pixel of every pass, and
// SAPIEN's own shaders have several passes or ignore the lights. SAPIEN fixes the blocks' names and layouts.

layout(set = 0, binding = 0) uniform CameraBuffer {
  mat4 viewMatrix;
  mat4 projectionMatrix;
  mat4 viewMatrixInverse;
  mat4 projectionMatrixInverse;
  float width;
  float height;
} cameraBuffer;

layout(set = 1, binding = 0) uniform ObjectTransformBuffer {
  mat4 modelMatrix;
} objectTransformBuffer;

layout(set = 1, binding = 1) uniform ObjectDataBuffer {
  uvec4 segmentation;
  float transparency;
  int shadeFlat;
} objectDataBuffer;

layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 2) in vec2 uv;
layout(location = 3) in vec3 tangent;
layout(location = 4) in vec3 bitangent;

layout(location = 0) out vec3 worldNormal;

void main() {
  mat4 model = objectTransformBuffer.modelMatrix;
  worldNormal = normalize(mat3(model) * normal);
  gl_Position = cameraBuffer.projectionMatrix * (cameraBuffer.viewMatrix * (model * vec4(position, 1)));
}
