<!DOCTYPE qgis>
<!-- Each version of a defect on which merged copies disagree. People tick the one to keep. -->
<qgis version="3.22.0" styleCategories="LayerConfiguration|Symbology|Fields|Forms|Labeling" labelsEnabled="1">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="open" symbol="0" label="Version in dispute"
            filter="NOT coalesce(keep, false)"/>
      <rule key="kept" symbol="1" label="Version to keep"
            filter="keep"/>
    </rules>
    <symbols>
      <symbol name="0" type="fill">
        <layer class="SimpleFill">
          <Option type="Map">
            <Option type="QString" name="color" value="255,0,255,30"/><Option type="QString" name="style" value="solid"/>
            <Option type="QString" name="outline_color" value="255,0,255,255"/>
            <Option type="QString" name="outline_width" value="0.6"/>
            <Option type="QString" name="outline_style" value="dash"/>
          </Option>
        </layer>
        <layer class="CentroidFill">
          <Option type="Map"><Option type="QString" name="point_on_all_parts" value="0"/></Option>
          <data_defined_properties><Option type="Map"><Option type="Map" name="properties">
            <Option type="Map" name="enabled"><Option type="bool" name="active" value="true"/><Option type="int" name="type" value="3"/>
              <Option type="QString" name="expression" value="@map_scale &gt; 1000"/></Option>
          </Option></Option></data_defined_properties>
          <symbol name="@0@1" type="marker">
            <layer class="SimpleMarker">
              <Option type="Map">
                <Option type="QString" name="name" value="star"/>
                <Option type="QString" name="color" value="255,0,255,255"/>
                <Option type="QString" name="outline_color" value="255,255,255,255"/>
                <Option type="QString" name="size" value="4"/>
              </Option>
            </layer>
          </symbol>
        </layer>
      </symbol>
      <symbol name="1" type="fill">
        <layer class="SimpleFill">
          <Option type="Map">
            <Option type="QString" name="color" value="255,0,255,90"/><Option type="QString" name="style" value="solid"/>
            <Option type="QString" name="outline_color" value="255,0,255,255"/>
            <Option type="QString" name="outline_width" value="0.6"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <labeling type="simple">
    <settings>
      <text-style fieldName="concat(source, ': ', replace(kind, '_', ' '), ', ', status)" isExpression="1" fontSize="9" textColor="0,0,0,255" textOpacity="1">
        <text-buffer bufferDraw="1" bufferSize="0.8" bufferSizeUnits="MM" bufferColor="255,255,255,255" bufferOpacity="1"/>
      </text-style>
      <placement placement="4"/>
      <rendering drawLabels="1" scaleVisibility="1" scaleMin="0" scaleMax="1000"/>
    </settings>
  </labeling>
  <fieldConfiguration>
    <field name="keep"><editWidget type="CheckBox"><config></config></editWidget></field>
    <field name="inspected_at"><editWidget type="DateTime"><config>
      <Option type="Map">
        <Option type="QString" name="display_format" value="yyyy-MM-dd HH:mm"/>
        <Option type="QString" name="field_iso_format" value="true"/>
        <Option type="QString" name="allow_null" value="true"/>
      </Option>
    </config></editWidget></field>
  </fieldConfiguration>
  <aliases>
    <alias field="keep" name="Keep this version"/>
    <alias field="source" name="From the copy"/>
    <alias field="kind" name="Kind"/>
    <alias field="status" name="Status"/>
    <alias field="severity" name="Severity"/>
    <alias field="note" name="Note"/>
    <alias field="inspector" name="Inspector"/>
    <alias field="inspected_at" name="Changed"/>
  </aliases>
  <editable>
    <field name="source" editable="0"/><field name="kind" editable="0"/>
    <field name="status" editable="0"/><field name="severity" editable="0"/>
    <field name="note" editable="0"/><field name="inspector" editable="0"/>
    <field name="inspected_at" editable="0"/>
  </editable>
  <editorlayout>tablayout</editorlayout>
  <attributeEditorForm>
    <attributeEditorField name="keep" showLabel="1"/>
    <attributeEditorField name="source" showLabel="1"/>
    <attributeEditorField name="kind" showLabel="1"/>
    <attributeEditorField name="status" showLabel="1"/>
    <attributeEditorField name="severity" showLabel="1"/>
    <attributeEditorField name="note" showLabel="1"/>
    <attributeEditorContainer name="Last change" groupBox="1" showLabel="1" columnCount="1">
      <attributeEditorField name="inspector" showLabel="1"/>
      <attributeEditorField name="inspected_at" showLabel="1"/>
    </attributeEditorContainer>
  </attributeEditorForm>
  <previewExpression>source</previewExpression>
</qgis>
